terraform {
  required_providers {
    salt = {
      source = "tfleet.local/tfleet/salt"
    }
  }
}
