- name: Say what each machine is for
  hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Write its role
      ansible.builtin.copy:
        dest: /etc/role
        content: "{{ role | default('none') }}\n"
        mode: "0644"
