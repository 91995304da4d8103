# frozen_string_literal: true

module Tfleet
  # The PuppetDB that the server stores its catalogs in.
  class PuppetDb
    # That of the empty catalog which a node is left with.
    PRODUCER = 'tfleet'

    # Returns nil if the server has none.
    def self.of(settings, config_dir, service)
      return unless settings.values_at('storeconfigs', 'storeconfigs_backend') == %w[true puppetdb]

      file = "#{config_dir}/puppetdb.conf"
      named = File.exist?(file) && File.read(file)[/^\s*server_urls\s*=\s*([^\s,]+)/, 1]
      require 'time'
      require 'uri'
      new(URI(named || 'https://puppetdb:8081'), service)
    end

    def initialize(url, service)
      @url = url
      @service = service
    end

    def obstacle
      query('nodes[certname] { limit 1 }') && nil
    rescue Refusal => e
      e.message
    end

    def query(query)
      post('/pdb/query/v4', query: query)
    end

    # The next machine's facts make the node active again, and its old exports must not come back with them.
    def retire(name)
      empty = { version: '0', environment: 'production', transaction_uuid: nil, catalog_uuid: nil, code_id: nil,
                producer: PRODUCER, edges: [], resources: [] }
      command('replace_catalog', 9, name, empty)
      command('deactivate_node', 3, name, {})
    end

    private

    def command(command, version, name, payload)
      sleep(0.002) # PuppetDB passes over a command that is no newer than the last.
      path = "/pdb/cmd/v1?command=#{command}&version=#{version}&certname=#{name}&secondsToWaitForCompletion=60"
      answer = post(path, payload.merge(certname: name, producer_timestamp: Time.now.utc.iso8601(3)))
      return if answer['processed'] && !answer['error']

      raise Refusal.new("PuppetDB did not carry out #{command} for #{name}", 'its log says why')
    end

    def post(path, body)
      headers = { 'Content-Type' => 'application/json', 'Accept' => 'application/json' }
      parse(@service.send_to(@url.host, @url.port) { |http| http.post(path, JSON.generate(body), headers) })
    rescue SystemCallError, IOError, SocketError, Timeout::Error, OpenSSL::SSL::SSLError => e
      raise Refusal.new("its PuppetDB at #{@url} does not answer: #{e.message}", 'check that it runs')
    end

    def parse(answer)
      raise IOError, "#{answer.code} #{answer.body.to_s[0, 200]}" unless answer.code == '200'

      JSON.parse(answer.body.force_encoding('UTF-8'))
    end
  end
end
