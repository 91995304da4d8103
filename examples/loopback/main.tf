# A master and three minions. The "machines" are addresses of this computer, served by ./machines,
# so nothing here needs a cloud account.

variable "port" {
  description = "The port that ./machines listens on."
  default     = 2222
}

variable "user" {
  description = "Your own user name."
  type        = string
}

locals {
  addresses = {
    master  = "127.0.0.11"
    minion1 = "127.0.0.12"
    minion2 = "127.0.0.13"
    minion3 = "127.0.0.14"
  }
}

# Stands in for aws_instance, libvirt_domain or any other machine.
resource "terraform_data" "machine" {
  for_each = local.addresses
  input    = { address = each.value }
}

resource "salt_host" "node" {
  for_each = terraform_data.machine

  salt_id = each.key
  host    = each.value.output.address
  port    = var.port
  user    = var.user
  priv    = "run/id"
  groups  = [each.key == "master" ? "masters" : "minions"]
  grains  = { role = each.key == "master" ? "master" : "minion" }

  # The machines share one file system, so each gets folders of its own.
  pillar   = { root = abspath("run/${each.key}") }
  thin_dir = abspath("run/thin/${each.key}")
  set_path = "/usr/bin:/bin"
}
