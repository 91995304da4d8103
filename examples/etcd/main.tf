# An etcd of three members, which ../lab/lab makes of namespaces on this computer. It needs etcd and etcdctl. As root:
#
#   ../lab/lab enter
#   ssh-keygen -q -N '' -f id
#   tfleet init --ansible
#   tfleet up
#   tfleet up -- -var generation=2

variable "generation" {
  description = "Another one replaces every member, as a new image would."
  default     = 1
}

# This stands in for aws_instance, libvirt_domain or any other machine.
resource "terraform_data" "member" {
  count            = 3
  input            = { name = "etcd${count.index + 1}", address = "198.18.0.${var.generation}${count.index + 1}" }
  triggers_replace = var.generation

  provisioner "local-exec" {
    command = "../lab/lab create ${self.input.name} --key id.pub public=${self.input.address}"
  }

  provisioner "local-exec" {
    when    = destroy
    command = "../lab/lab destroy ${self.input.name}"
  }
}

resource "tfleet_host" "member" {
  count         = 3
  name          = "etcd${count.index + 1}"
  address       = terraform_data.member[count.index].output.address
  user          = "deploy"
  identity_file = "id"
  groups        = ["etcd"]
}
