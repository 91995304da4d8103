# A bastion, and web servers on a private network behind it. Every environment has the same private addresses.

variable "name" { type = string }
variable "bastion_address" { type = string }
variable "web_servers" { type = number }

locals {
  lab = "${path.module}/../../../../lab/lab"
  key = "${path.module}/../../../keys/id.pub"

  web = { for number in range(1, var.web_servers + 1) : "web${number}" => "198.19.0.${10 + number}" }
  machines = merge(
    { bastion = { address = var.bastion_address, wiring = "public=${var.bastion_address} ${var.name}=198.19.0.1" } },
    { for name, address in local.web : name => { address = address, wiring = "${var.name}=${address}" } },
  )
}

# Stands in for aws_instance or any other machine.
resource "terraform_data" "machine" {
  for_each = local.machines
  input    = { address = each.value.address, lab = local.lab, name = "${var.name}-${each.key}" }

  provisioner "local-exec" {
    command = "${local.lab} create ${var.name}-${each.key} --key ${local.key} ${each.value.wiring}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "${self.output.lab} destroy ${self.output.name}"
  }
}

output "hosts" {
  value = {
    for name, machine in terraform_data.machine :
    name => { address = machine.output.address, groups = name == "bastion" ? ["bastions"] : ["web"] }
  }
}
