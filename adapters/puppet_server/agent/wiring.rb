# frozen_string_literal: true

module Tfleet
  # The server's settings, and the two entries of ours in them: the classifier, and a level of Hiera.
  class Wiring
    NAMES = %w[certname cadir hostcert hostprivkey localcacert serverport environment environmentpath basemodulepath
               hiera_config node_terminus external_nodes storeconfigs storeconfigs_backend trusted_oid_mapping_file
               user group].freeze

    def self.load_puppet(config_dir)
      require 'rubygems'
      require 'puppet'
      require 'puppet/settings/ini_file'
      Puppet.initialize_settings(['--confdir', config_dir]) unless Puppet.settings.global_defaults_initialized?
    rescue LoadError
      raise Refusal.new('Puppet is not installed', 'install puppetserver there')
    end

    # `version` is that of the classifier.
    def initialize(config_dir, store, version)
      @config_dir = config_dir
      @store = store
      @version = version
    end

    # Loading Puppet takes a second, so its answer is kept for as long as the files stay as they are.
    def settings
      @settings ||= wired? ? kept : ask_puppet
    end

    def wired?
      !kept.nil? && kept['stamp'] == stamp(kept)
    end

    def wire(classifier)
      refuse_other_terminus
      make_folders
      Store.replace(enc, "#!#{RbConfig.ruby} --disable-gems\n#{classifier}", 0o755)
      HieraLevel.add(settings['hiera_config'], hiera)
      name_classifier
      @store.write('settings.json', JSON.generate(settings.merge('stamp' => stamp(settings))))
    end

    private

    def refuse_other_terminus
      return if %w[plain exec].include?(settings['node_terminus'])

      raise Refusal.new("its `node_terminus` is `#{settings['node_terminus']}`, and a server can have only one",
                        'remove that setting from puppet.conf')
    end

    def hiera
      "#{@store.folder}/hiera"
    end

    def enc
      "#{@store.folder}/enc"
    end

    def kept
      @kept ||= @store.parse('settings.json')
    end

    def stamp(settings)
      files = ["#{@config_dir}/puppet.conf", enc, *settings.values_at('hiera_config', 'trusted_oid_mapping_file')]
      [@version, *files.map { |file| File.exist?(file) && File.mtime(file).strftime('%s.%N') }]
    end

    def ask_puppet
      Wiring.load_puppet(@config_dir)
      values = Puppet.settings.values(nil, :server)
      found = NAMES.to_h { |name| [name, values.interpolate(name.to_sym).to_s] }
      found.merge('version' => Puppet.version, 'oids' => oids(found['trusted_oid_mapping_file']))
    end

    def oids(custom_file)
      custom = (Puppet::SSL::Oids.parse_custom_oid_file(custom_file) || {}).map { |oid, it| [oid, it[:shortname]] }
      (Puppet::SSL::Oids::PUPPET_OIDS + custom).to_h { |oid, name| [name, oid] }
    end

    def make_folders
      FileUtils.mkdir_p(@store.folder)
      FileUtils.mkdir_p([@store.path, hiera], mode: 0o750)
      FileUtils.mkdir_p(Store::FOLDERS.map { |name| @store.path(name) })
      # The settings may be in git, as with etckeeper, and the vars must not follow them there.
      Store.replace("#{@store.folder}/.gitignore", "*\n")
      give_folders_to_server if Process.euid.zero?
    end

    def give_folders_to_server
      FileUtils.chown('root', settings['group'], @store.path)
      FileUtils.chown(settings['user'], nil, hiera)
    rescue ArgumentError => e
      raise Refusal.new(e.message, 'install puppetserver there')
    end

    # An earlier classifier goes on serving the nodes that are not ours.
    def name_classifier
      terminus, earlier = settings.values_at('node_terminus', 'external_nodes')
      return if [terminus, earlier] == ['exec', enc]

      Store.replace("#{@store.folder}/earlier_enc", earlier) if terminus == 'exec'
      @store.write('needs_reload', '') if Service.process
      change_settings('node_terminus' => 'exec', 'external_nodes' => enc)
    end

    def change_settings(values)
      File.open("#{@config_dir}/puppet.conf", File::RDWR | File::CREAT, encoding: 'UTF-8') do |file|
        Puppet::Settings::IniFile.update(file) { |it| values.each { |name, value| it.set('server', name, value) } }
      end
    end
  end
end
