# frozen_string_literal: true

module Tfleet
  # The running server, reached with its own certificate.
  class Service
    def initialize(settings, store)
      @settings = settings
      @store = store
    end

    def self.process
      own_network = File.readlink('/proc/self/ns/net')
      Dir.glob('/proc/[0-9]*').find do |folder|
        is_server = File.binread("#{folder}/cmdline").match?(/\A[^\0]*java\0.*puppet-?server[\w-]*\.jar/m)
        is_server && File.readlink("#{folder}/ns/net") == own_network
      rescue SystemCallError
        false
      end&.delete_prefix('/proc/')&.to_i
    end

    # Returns why it cannot be used yet, or nil. The server reads puppet.conf only when it starts or is reloaded.
    def obstacle
      return Service.process ? 'it is starting' : 'it is not running' unless running?
      return unless File.exist?(@store.path('needs_reload'))

      Process.kill('HUP', Service.process || refuse_reload)
      100.times { running? ? sleep(0.2) : break }
      File.delete(@store.path('needs_reload'))
      'it is reloading its settings'
    end

    def call(method, path, body = nil, type = 'application/json')
      send_to(@settings['certname'], @settings['serverport'], '127.0.0.1') do |http|
        http.send_request(method, path, body, 'Content-Type' => type, 'Accept' => '*/*')
      end
    end

    def send_to(name, port, address = nil, &block)
      require 'net/http'
      require 'openssl'
      identity = { cert: OpenSSL::X509::Certificate.new(File.read(@settings['hostcert'])),
                   key: OpenSSL::PKey.read(File.read(@settings['hostprivkey'])), ca_file: @settings['localcacert'] }
      Net::HTTP.start(name, port, nil, use_ssl: true, open_timeout: 10, read_timeout: 90, ipaddr: address, **identity,
                      &block)
    rescue Errno::ECONNREFUSED
      # It may listen on one address only.
      address ? send_to(name, port, &block) : raise
    end

    private

    def running?
      call('GET', '/status/v1/simple').code == '200'
    rescue SystemCallError, IOError, SocketError, Timeout::Error
      false
    end

    def refuse_reload
      raise Refusal.new('it must read its settings again',
                        "restart puppetserver, and remove #{@store.path('needs_reload')}")
    end
  end
end
