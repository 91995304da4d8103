# A Salt master and its minions, on machines that ../lab/lab makes of namespaces on this computer. As root:
#
#   ../lab/lab enter
#   ssh-keygen -q -N '' -f id
#   export TF_VAR_salt=../../.tools/salt
#   tfleet init --salt
#   tfleet up

variable "salt" {
  description = "A Python environment with Salt in it. A lab has no network to install packages from."
  type        = string
}

variable "image" {
  description = "The script that each machine runs when it boots."
  type        = string
  default     = "image.sh"
}

variable "machines" {
  type = map(object({ address = string, role = string }))
  default = {
    master = { address = "198.18.0.10", role = "master" }
    web    = { address = "198.18.0.11", role = "web" }
    db     = { address = "198.18.0.12", role = "db" }
  }
}

# Stands in for aws_instance, libvirt_domain or any other machine.
resource "terraform_data" "machine" {
  for_each = var.machines
  input    = { address = each.value.address }

  provisioner "local-exec" {
    command = "../lab/lab create ${each.key} --key id.pub --image ${var.image} --share '${var.salt}' public=${each.value.address}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab destroy ${each.key}"
  }
}

output "tfleet" {
  value = {
    hosts = {
      for name, machine in var.machines : name => {
        address       = terraform_data.machine[name].output.address
        machine_id    = terraform_data.machine[name].id
        user          = "deploy"
        identity_file = "id"
        roster        = { sudo = true }
        groups        = ["${machine.role}s"]
        facts         = { role = machine.role }
        vars          = { greeting = "hello from ${name}" }
      }
    }
  }
}
