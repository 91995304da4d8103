# Four virtual machines on the local libvirt, from a cloud image.

variable "image" {
  description = "The path or URL of a Debian or Ubuntu cloud image in qcow2 format."
  type        = string
}

provider "libvirt" {
  uri = "qemu:///system"
}

resource "libvirt_volume" "base" {
  name   = "tfleet-base.qcow2"
  source = var.image
}

resource "libvirt_volume" "disk" {
  for_each       = local.roles
  name           = "${each.key}.qcow2"
  base_volume_id = libvirt_volume.base.id
  size           = 8 * 1024 * 1024 * 1024
}

resource "libvirt_cloudinit_disk" "seed" {
  for_each = local.roles
  name     = "${each.key}-seed.iso"
  user_data = "#cloud-config\n${yamlencode({
    hostname = each.key
    users = [{
      name                = "deploy"
      shell               = "/bin/sh"
      sudo                = "ALL=(ALL) NOPASSWD:ALL"
      ssh_authorized_keys = [tls_private_key.deploy.public_key_openssh]
    }]
  })}"
}

resource "libvirt_domain" "node" {
  for_each  = local.roles
  name      = each.key
  memory    = 1024
  cloudinit = libvirt_cloudinit_disk.seed[each.key].id

  disk {
    volume_id = libvirt_volume.disk[each.key].id
  }

  network_interface {
    network_name   = "default"
    wait_for_lease = true
  }

  # Cloud images do not boot without a serial console.
  console {
    type        = "pty"
    target_port = "0"
  }
}

locals {
  addresses = { for name, domain in libvirt_domain.node : name => domain.network_interface[0].addresses[0] }
}
