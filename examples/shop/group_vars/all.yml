# tfleet takes the login from here too. ./machines listens on this port.
ansible_port: "{{ lookup('env', 'TF_VAR_port') | default(2222, true) }}"
ansible_ssh_private_key_file: run/id
ansible_remote_tmp: "{{ playbook_dir }}/run/tmp"
