- name: Tell each minion where its master is
  hosts: minions
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
    ansible_remote_tmp: "{{ root }}/tmp"
    # These machines' sshd runs as you, and in some containers only root can hand out a terminal.
    ansible_ssh_use_tty: false
  tasks:
    - name: Write the master's address
      ansible.builtin.copy:
        dest: "{{ root }}/master.conf"
        content: "master: {{ hostvars[groups['masters'][0]].ansible_host }}\n"
        mode: "0644"
