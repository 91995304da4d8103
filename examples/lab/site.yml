- name: Leave a note that only root can write
  hosts: all
  become: true
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - name: Write the host's name
      ansible.builtin.copy:
        dest: /etc/by-ansible
        content: "{{ inventory_hostname }}\n"
        mode: "0644"
