# A load balancer and four web servers in two zones, which ../lab/lab makes of namespaces on this computer. As root:
#
#   ../lab/lab enter
#   ssh-keygen -q -N '' -f id
#   tfleet init
#   tfleet up
#   tfleet up --outdated -- -var image=v2

variable "image" {
  description = "The web servers' image: one of the scripts in images/. Another one replaces them."
  default     = "v1"
}

variable "size" {
  description = "Another one restarts the web servers."
  default     = "small"
}

variable "servers" {
  default = 4
}

locals {
  # Like a cloud, the lab gives a new machine another address.
  first_address = { v1 = 20, v2 = 30, broken = 40 }[var.image]

  servers = {
    for n in range(1, var.servers + 1) :
    "web${n}" => { address = "198.18.0.${local.first_address + n}", zone = n % 2 == 1 ? "east" : "west" }
  }
}

# These stand in for aws_instance, libvirt_domain or any other machine.
resource "terraform_data" "balancer" {
  input = { name = "lb", address = "198.18.0.10" }

  provisioner "local-exec" {
    command = "../lab/lab create ${self.input.name} --key id.pub public=${self.input.address}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab destroy ${self.input.name}"
  }
}

resource "terraform_data" "web" {
  for_each         = local.servers
  input            = { address = each.value.address, hardware = terraform_data.hardware[each.key].id }
  triggers_replace = var.image

  provisioner "local-exec" {
    command = "../lab/lab create ${each.key} --key id.pub --image images/${var.image}.sh public=${self.input.address}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab destroy ${each.key}"
  }
}

# A cloud stops a machine to give it another size.
resource "terraform_data" "hardware" {
  for_each         = local.servers
  triggers_replace = var.size

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab reboot ${each.key}"
  }
}

resource "tfleet_host" "balancer" {
  name          = "lb"
  address       = terraform_data.balancer.output.address
  user          = "deploy"
  identity_file = "id"
}

resource "tfleet_host" "web" {
  for_each      = local.servers
  name          = each.key
  address       = terraform_data.web[each.key].output.address
  user          = "deploy"
  identity_file = "id"
  groups        = ["web"]
  facts         = { zone = each.value.zone }
}
