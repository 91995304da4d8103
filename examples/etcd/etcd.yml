- hosts: etcd
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - name: Start the member, in a new cluster or in the one that its peers have
      ansible.builtin.shell: "{{ lookup('template', 'join.sh.j2') }}"
      register: joined
      # etcd takes no new member for a few seconds after its last election.
      until: joined is succeeded
      retries: 10
      delay: 2
