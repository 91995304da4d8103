- hosts: lb
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - name: List the backends
      ansible.builtin.template:
        src: haproxy.cfg.j2
        dest: ~/haproxy.cfg
        mode: "0644"

    - name: Start HAProxy, or hand its port to a new one without dropping a request
      ansible.builtin.shell: |
        cd
        [ ! -e haproxy.pid ] || set -- -x haproxy.sock -sf "$(cat haproxy.pid)"
        /usr/sbin/haproxy -D -f haproxy.cfg -p haproxy.pid "$@"
