terraform {
  required_providers {
    libvirt = {
      source  = "dmacvicar/libvirt"
      version = "~> 0.8.0"
    }
    salt = {
      source = "tfleet.local/tfleet/salt"
    }
    tls = {
      source = "hashicorp/tls"
    }
  }
}
