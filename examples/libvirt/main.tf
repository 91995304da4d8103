# A Salt master and three minions.
#
#   tfleet init --salt
#   tfleet up --cloud-init -- -var image=debian-12-generic-amd64.qcow2

locals {
  roles = { master = "master", minion1 = "minion", minion2 = "minion", minion3 = "minion" }
}

resource "tls_private_key" "deploy" {
  algorithm = "ED25519"
}

resource "salt_host" "node" {
  for_each = local.roles

  salt_id     = each.key
  host        = local.addresses[each.key]
  user        = "deploy"
  sudo        = true
  private_key = tls_private_key.deploy.private_key_openssh
  grains      = { role = each.value }
}

resource "salt_pillar" "minions" {
  target = "G@role:minion"
  data   = { minion = { master = local.addresses["master"] } }
}
