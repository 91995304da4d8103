# A node gets the classes in its var `classes`, and the role that its certificate names.
node default {
  if $trusted['extensions']['pp_role'] {
    include "role::${trusted['extensions']['pp_role']}"
  }
}
