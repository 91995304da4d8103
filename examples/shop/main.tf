# A load balancer and three web servers, with no provider of tfleet's. The "machines" are addresses of this computer:
#
#   ./machines start
#   tfleet init
#   tfleet up

variable "image" {
  description = "A new value replaces the web servers."
  default     = "v1"
}

variable "workers" {
  description = "A var of the web servers."
  type        = number
  default     = 2
}

# These two stand in for aws_instance, libvirt_domain or any other machine.
resource "terraform_data" "lb" {
  input = "127.0.0.11"
}

resource "terraform_data" "web" {
  for_each         = { web1 = "127.0.0.12", web2 = "127.0.0.13", web3 = "127.0.0.14" }
  input            = each.value
  triggers_replace = var.image
}

output "tfleet" {
  value = {
    hosts = merge(
      { lb = { address = terraform_data.lb.output } },
      { for name, machine in terraform_data.web : name => { address = machine.output, groups = ["web"] } },
    )
    groups = { web = { vars = { workers = var.workers } } }
  }
}
