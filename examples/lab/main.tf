# Four separate machines, which ./lab makes of namespaces on this computer. As root:
#
#   ./lab enter
#   ssh-keygen -q -N '' -f id
#   export TF_VAR_password=any-password
#   tfleet init --salt --ansible --puppet
#   tfleet up

variable "password" {
  description = "The password of the user `deploy` on the machine `legacy`."
  type        = string
  sensitive   = true
}

locals {
  machines = {
    gate   = { address = "198.18.0.10", wiring = "--key id.pub public=198.18.0.10 private=198.19.0.1" }
    web    = { address = "198.18.0.11", wiring = "--key id.pub public=198.18.0.11" }
    legacy = { address = "198.18.0.12", wiring = "--password public=198.18.0.12" }
    db     = { address = "198.19.0.2", wiring = "--key id.pub private=198.19.0.2" }
  }
}

# Stands in for aws_instance, libvirt_domain or any other machine.
resource "terraform_data" "machine" {
  for_each = local.machines
  input    = { address = each.value.address }

  provisioner "local-exec" {
    command     = "./lab create ${each.key} ${each.value.wiring}"
    environment = { LAB_PASSWORD = var.password }
  }

  provisioner "local-exec" {
    when    = destroy
    command = "./lab destroy ${each.key}"
  }
}

resource "tfleet_host" "node" {
  for_each = local.machines

  name          = each.key
  address       = terraform_data.machine[each.key].output.address
  user          = "deploy"
  identity_file = each.key == "legacy" ? null : "id"
  password      = each.key == "legacy" ? var.password : null
  jump          = each.key == "db" ? "gate" : null
  groups        = [contains(["web", "legacy"], each.key) ? "app" : "infra"]

  # Salt and Puppet work through sudo. The playbook asks for that itself.
  roster = { sudo = true }
}
