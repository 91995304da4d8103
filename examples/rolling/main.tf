# A load balancer and three backends, which ../lab/lab makes of namespaces on this computer. As root:
#
#   ../lab/lab enter
#   ssh-keygen -q -N '' -f id
#   tfleet init --ansible
#   tfleet up
#   tfleet up --rolling -- -var image=v2

variable "image" {
  description = "The backends' image: one of the scripts in images/."
  default     = "v1"
}

locals {
  # Like a cloud, the lab gives a new machine another address.
  first_address = { v1 = 20, v2 = 30, broken = 40 }[var.image]
}

# These two stand in for aws_instance, libvirt_domain or any other machine.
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

resource "terraform_data" "backend" {
  count            = 3
  input            = { name = "web${count.index + 1}", address = "198.18.0.${local.first_address + count.index + 1}" }
  triggers_replace = var.image

  provisioner "local-exec" {
    command = "../lab/lab create ${self.input.name} --key id.pub --image images/${var.image}.sh public=${self.input.address}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab destroy ${self.input.name}"
  }
}

resource "tfleet_host" "balancer" {
  name          = "lb"
  address       = terraform_data.balancer.output.address
  user          = "deploy"
  identity_file = "id"
}

resource "tfleet_host" "backend" {
  count         = 3
  name          = "web${count.index + 1}"
  address       = terraform_data.backend[count.index].output.address
  user          = "deploy"
  identity_file = "id"
  groups        = ["web"]
}
