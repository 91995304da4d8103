# frozen_string_literal: true

module Tfleet
  # The agent's commands. tfleet sends the agent along with each, so the two are always of one version.
  class Server
    attr_reader :config_dir, :store

    def initialize(request)
      @request = request
      @fleet = request['fleet']
      @config_dir = request['config_dir'] || %w[/etc/puppetlabs/puppet /etc/puppet].find { |it| File.exist?(it) }
      raise Refusal.new('Puppet is not installed', 'install puppetserver there') unless @config_dir

      @store = Store.new(@config_dir)
      @wiring = Wiring.new(@config_dir, @store, request['wiring'])
    end

    # Changes nothing but a cache.
    def observe
      { revision: revision, is_wired: @wiring.wired?, needs_reload: needs_reload?, environments: environments.owners,
        authority: authority.describe_all, **published, **settings.slice('version', 'certname', 'oids') }
    end

    def wire
      @wiring.wire(@request['classifier']) unless @wiring.wired?
      needs_reload?
    end

    def obstacle
      service.obstacle || puppetdb&.obstacle
    end

    def compare
      environments.first_difference(@request['environment'], @request['files'])
    end

    # Old certificates go before the new data comes, so that no machine gets another's. Returns the new revision.
    def publish
      store.change do
        next unless revision == @request['revision']

        release = @request['release']&.then { |it| store.receive(it) }
        Store.token.tap do |token|
          store.write('revision', token)
          apply_change(release)
        end
      end
    end

    def sign
      errors = @request['requests'].filter_map do |name, (pem, expected)|
        authority.sign(name, pem, expected)
        nil
      rescue Refusal => e
        [name, { message: e.message, hint: e.hint }]
      end
      authority.files_for(@request['names']).merge('errors' => errors.to_h)
    end

    def survey
      Survey.new(self, @fleet).take(@request['awaited'])
    end

    def open_preview
      store.change { releases.preview(store.receive(@request['release']), *@request.values_at('sources', 'nodes')) }
      nil
    end

    def close_preview
      store.change { releases.end_preview }
      nil
    end

    def settings
      @wiring.settings
    end

    def environments
      Environments.new(settings, store)
    end

    def puppetdb
      PuppetDb.of(settings, config_dir, service)
    end

    private

    def service
      Service.new(settings, store)
    end

    def authority
      Authority.new(settings, store, service)
    end

    def releases(fleet = @fleet)
      Releases.new(self, fleet)
    end

    def revision
      store.read('revision').to_s
    end

    def needs_reload?
      File.exist?(store.path('needs_reload'))
    end

    def published
      fleets = store.each_of('fleets') do |it|
        { manifest: store.parse('fleets', it, 'manifest.json'), names: store.read('fleets', it, 'names') }
      end
      { fleets: fleets, managed_keys: store.each_of('keys') { |it| store.read('keys', it) },
        code: store.names_in('code') }
    end

    def apply_change(release)
      @request['retire'].each do |name|
        authority.clean(name)
        puppetdb&.retire(name)
      end
      releases.publish(release, @request['environments']) if release
      store.write("keys/#{@fleet}", @request['managed_keys'])
      @request['withdraw'].each { |fleet| releases(fleet).withdraw }
    end
  end
end

File.umask(0o022)
begin
  request = JSON.parse($stdin.gets, max_nesting: false)
  answer = { done: Tfleet::Server.new(request).public_send(request['command']) }
rescue Tfleet::Refusal => e
  answer = { refusal: { message: e.message, hint: e.hint } }
rescue StandardError => e
  answer = { refusal: { message: e.message.lines.first.strip, hint: 'fix that on the server, and run this again' } }
end
puts "tfleet: #{JSON.generate(answer, max_nesting: false)}"
