- hosts: web
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
    release: r1
  tasks:
    - name: Install the release, and restart the server
      ansible.builtin.shell: |
        echo "{{ release }} on $(cat /etc/image)" >/var/www/app
        sudo restart-app
