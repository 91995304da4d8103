# A Puppet server with PuppetDB, a balancer and two web servers, on machines that ../lab/lab makes of namespaces on this
# computer. That needs Debian's puppetserver, puppetdb, puppet-terminus-puppetdb, postgresql and haproxy. As root:
#
#   ../lab/lab enter
#   ssh-keygen -q -N '' -f id
#   tfleet up
#   tfleet up -- -var generation=2

variable "generation" {
  description = "Another number replaces the web servers."
  type        = number
  default     = 1
}

variable "servers" {
  type    = number
  default = 2
}

locals {
  others = { puppet = "198.18.0.9", lb = "198.18.0.10" }
  # Like a cloud, the lab gives a new machine another address.
  webs  = { for n in range(1, var.servers + 1) : "web${n}" => "198.18.0.${10 + 10 * var.generation + n}" }
  login = { user = "deploy", identity_file = "id" }
}

# These stand in for aws_instance, libvirt_domain or any other machine.
resource "terraform_data" "other" {
  for_each = local.others
  input    = each.value

  provisioner "local-exec" {
    command = "../lab/lab create ${each.key} --key id.pub --image image.sh public=${each.value}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab destroy ${each.key}"
  }
}

resource "terraform_data" "web" {
  for_each         = local.webs
  input            = each.value
  triggers_replace = each.value

  provisioner "local-exec" {
    command = "../lab/lab create ${each.key} --key id.pub --image image.sh public=${each.value}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab destroy ${each.key}"
  }
}

output "tfleet" {
  value = {
    hosts = merge(
      {
        for name, machine in terraform_data.other :
        name => merge(local.login, { address = machine.output, machine_id = machine.id, groups = ["${name}s"] })
      },
      {
        for name, machine in terraform_data.web :
        name => merge(local.login, { address = machine.output, machine_id = machine.id, groups = ["webs"] })
      },
    )
    groups = {
      lbs  = { vars = { classes = ["role::balancer"] } }
      webs = { vars = { extension_requests = { pp_role = "web" }, greeting = "hello" } }
    }
  }
}
