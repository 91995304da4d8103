# frozen_string_literal: true

module Tfleet
  # Puts one fleet's releases in place, and takes them away. The caller holds the store's lock.
  class Releases
    PREVIEW_SECONDS = 900

    def initialize(server, fleet)
      @store = server.store
      @environments = server.environments
      @default = server.settings['environment']
      @fleet = fleet
    end

    # `names` are the environments that get its code.
    def publish(release, names)
      names.each { |name| @environments.link(name, @store.path('fleets', @fleet, 'code')) }
      link('fleets', release)
      @environments.unlink('fleets', @fleet, names)
      end_preview
    end

    def withdraw
      FileUtils.rm_f([@store.path('fleets', @fleet), @store.path('keys', @fleet)])
      @environments.unlink('fleets', @fleet)
      end_preview
    end

    # Only `nodes` are served from it. If tfleet is killed, it ends by itself.
    def preview(release, sources, nodes)
      names = sources.each_with_index.to_h do |(name, is_projects), number|
        [name, guard(is_projects ? "#{release}/code" : servers_own(name), release, number.to_s)]
      end
      preview = { nodes: nodes, environments: names, until: Time.now.to_i + PREVIEW_SECONDS }
      File.write("#{release}/preview.json", JSON.generate(preview))
      link('previews', release)
    end

    def end_preview
      FileUtils.rm_f(@store.path('previews', @fleet))
      @environments.unlink('previews', @fleet)
    end

    private

    def link(kind, release)
      Store.link("../releases/#{File.basename(release)}", @store.path(kind, @fleet))
    end

    def servers_own(name)
      @environments.folder_of(name.empty? ? @default : name) or
        raise Refusal.new("it has no environment `#{name}`", 'deploy it, or correct the var `environment`')
    end

    def guard(source, release, number)
      @environments.guard(source, "#{release}/environments/#{number}")
      name = "tfleet_check_#{number}_#{@fleet.tr('-', '_')}"
      @environments.link(name, @store.path('previews', @fleet, 'environments', number))
      name
    end
  end
end
