terraform {
  backend "local" {}
}

variable "web_servers" { type = number }

module "site" {
  source          = "../../modules/site"
  name            = "prod"
  bastion_address = "198.18.0.30"
  web_servers     = var.web_servers
}

# A cloud's machines are found without this. The lab's are of no type that tfleet knows.
output "tfleet" {
  value = { hosts = module.site.hosts }
}
