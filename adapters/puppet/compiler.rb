# frozen_string_literal: true

# Keeps Puppet loaded and compiles the catalogs that tfleet asks for, one line of JSON each way.
# It decides nothing: tfleet answers every collector's query.

require 'json'
require 'puppet'

# The conversation with tfleet.
module Tfleet
  SETTINGS = JSON.parse(ARGV.fetch(0))
  # Whatever a module prints must not mix with our messages.
  CHANNEL = $stdout.dup
  $stdout.reopen($stderr)

  class << self
    attr_accessor :compilation

    def say(message)
      CHANNEL.puts(JSON.generate(message, max_nesting: false))
      CHANNEL.flush
    end

    def hear
      line = $stdin.gets
      line && JSON.parse(line.force_encoding('UTF-8'), max_nesting: false)
    end
  end
end

scratch = Tfleet::SETTINGS['scratch']
Puppet.initialize_settings(
  %w[confdir codedir vardir logdir rundir ssldir publicdir].map { |dir| "--#{dir}=#{scratch}/#{dir}" } +
  ["--environmentpath=#{scratch}/environments", "--hiera_config=#{scratch}/hiera.yaml",
   "--basemodulepath=#{Tfleet::SETTINGS['modulepath'].join(':')}", '--environment_timeout=unlimited',
   '--certname=puppet']
)
Puppet[:storeconfigs] = true
require 'puppet/indirector/code'
require 'puppet/parser/compiler'
require_relative 'classification'
require_relative 'compilation'
require_relative 'hiera_secrets'
require_relative 'top_scope'

module Puppet
  class Resource
    # The terminus that collectors ask.
    class Tfleet < Puppet::Indirector::Code
      def search(request)
        ::Tfleet.compilation.collect(request.key, request.options[:filter], request.options[:scope])
      end
    end
  end
end
Puppet::Resource.indirection.terminus_class = :tfleet

# The parts that need Puppet to be set up first.
module Tfleet
  # Puts the file that `--hiera` names in the place of the environment's own hiera.yaml.
  module NamedHiera
    def configuration_path(_invocation)
      Pathname.new(SETTINGS['hiera'])
    end
  end
  Puppet::Pops::Lookup::EnvironmentDataProvider.prepend(NamedHiera) if SETTINGS['hiera']

  # Where PuppetDB's termini are installed, their function hides ours.
  module OwnQueries
    def query_puppetdb(query)
      Tfleet.compilation.query(query)
    end
  end
  begin
    require 'puppet/util/puppetdb'
    Puppet::Util::Puppetdb.singleton_class.prepend(OwnQueries)
  rescue LoadError
    # They are not installed.
  end

  # The project's code under each name that a node's var `environment` gives it.
  ENVIRONMENTS = Hash.new do |known, name|
    folder = "#{SETTINGS['scratch']}/environments"
    begin
      File.symlink('production', "#{folder}/#{name}")
    rescue Errno::EEXIST
      # Another worker has made it.
    end
    project = Puppet.lookup(:environments).get!(name)
    # The project's environment.conf may set a module path, and our functions must be on it.
    known[name] = project.override_with(modulepath: project.full_modulepath + ["#{SETTINGS['scratch']}/modules"])
  end
end

Puppet.override(Puppet.base_context(Puppet.settings)) do
  Tfleet.say(ready: Puppet.lookup(:environments).get!('production').modules.to_h { |it| [it.name, it.path] })
  while (request = Tfleet.hear)
    Tfleet.compilation = Tfleet::Compilation.new(request, Tfleet::ENVIRONMENTS[request['environment']])
    Tfleet.say(Tfleet.compilation.run)
  end
end
