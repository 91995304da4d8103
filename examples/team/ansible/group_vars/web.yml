role: web server
ansible_ssh_common_args: >-
  -o ProxyCommand="ssh -i ../keys/id -o UserKnownHostsFile=../keys/bastions -o StrictHostKeyChecking=accept-new
  -W %h:%p {{ ansible_user }}@{{ hostvars.bastion.ansible_host }}"
