web_servers = 1
