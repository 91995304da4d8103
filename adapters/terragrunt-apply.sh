#!/bin/sh
# Stands between Terragrunt and $TFLEET_TERRAGRUNT_PROGRAM. Beside a saved plan, Terragrunt drops each `-var` and
# `-var-file` of `extra_arguments` but leaves its value, which Terraform then takes for a second plan.
if [ "$1" = apply ]; then
  left=$# previous=
  for word; do
    shift
    left=$((left - 1))
    case $previous:$word in
    :apply | *:-* | -var:* | -var-file:* | -parallelism:* | -lock-timeout:* | -backup:*) set -- "$@" "$word" ;;
    *) [ "$left" -gt 0 ] || set -- "$@" "$word" ;;
    esac
    previous=$word
  done
fi
exec "$TFLEET_TERRAGRUNT_PROGRAM" "$@"
