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
   '--certname=tfleet']
)
Puppet[:storeconfigs] = true
require 'puppet/indirector/code'
require 'puppet/parser/compiler'
require_relative 'hiera_secrets'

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

  # One node's compilation.
  class Compilation
    Serialization = Puppet::Pops::Serialization

    attr_reader :vars

    def initialize(request, environment)
      @name, @facts, @vars = request.values_at('node', 'facts', 'vars')
      @environment = environment
      @answers = {}
    end

    def run
      trusted = Puppet::Context::TrustedInformation.new('local', @name, {})
      Puppet.override(current_environment: @environment, trusted_information: trusted, rich_data: true) do
        Puppet::Parser::Compiler.new(node(trusted)).compile { |catalog| { compiled: describe(catalog) } }
      end
    rescue StandardError, ScriptError, SystemStackError => e
      { failed: relative(e.message).scrub }
    end

    # A collector asks again and again until the catalog stops growing.
    def collect(type, filter, scope)
      exports = @answers[[type, filter]] ||= begin
        Tfleet.say(search: { type: type, filter: Serialization::ToDataConverter.convert(filter, rich_data: true) })
        Tfleet.hear
      end
      fresh = exports.reject { |export| scope.findresource(type, export['title'])&.collector_id == export['id'] }
      fresh.map { |export| build(export, scope) }
    end

    private

    def node(trusted)
      facts = Puppet::Node::Facts.new(@name, { 'clientcert' => @name }.merge(@facts))
      Puppet::Node.new(@name, environment: @environment, facts: facts).tap do |node|
        node.merge(facts.values)
        node.trusted_data = trusted.to_h
        node.add_server_facts('serverversion' => Puppet.version)
      end
    end

    def build(export, scope)
      parameters = Serialization::FromDataConverter.convert(export['parameters']).map do |name, value|
        Puppet::Parser::Resource::Param.new(name: name, value: value, source: scope.source)
      end
      options = { scope: scope, parameters: parameters, file: export['file'], line: export['line'] }
      type = Puppet::Pops::Evaluator::Runtime3ResourceSupport.find_resource_type(scope, export['type'])
      Puppet::Parser::Resource.new(type, export['title'], options).tap { |it| it.collector_id = export['id'] }
    end

    def describe(compiled)
      catalog = with_relative_files(compiled.to_resource)
      # `puppet apply` would apply an export that nobody collected as if it were local.
      { catalog: catalog.filter(&:virtual?).to_data_hash,
        exported: compiled.resources.select(&:exported?).map { |it| summary(catalog, it) },
        collected: collected(compiled).map { |it| [it.collector_id, summary(catalog, it)] } }
    end

    # A node's own export stops being virtual when it is collected.
    def collected(compiled)
      compiled.resources.select { |it| it.exported? ? !it.virtual? : it.collector_id }
    end

    def summary(catalog, resource)
      data = catalog.resource(resource.ref).to_data_hash
      data.fetch('sensitive_parameters', []).each do |name|
        data['parameters'][name] = { '__ptype' => 'Sensitive', '__pvalue' => data['parameters'][name] }
      end
      data.slice('type', 'title', 'parameters', 'tags', 'file', 'line')
    end

    def with_relative_files(catalog)
      catalog.resources.each { |resource| resource.file &&= relative(resource.file) }
      catalog
    end

    def relative(text)
      text.gsub("#{SETTINGS['scratch']}/environments/production/", '')
    end
  end
end

Puppet.override(Puppet.base_context(Puppet.settings)) do
  project = Puppet.lookup(:environments).get!('production')
  # The project's environment.conf may set a module path, and the function that serves our vars must be on it.
  environment = project.override_with(modulepath: project.full_modulepath + ["#{scratch}/modules"])
  Tfleet.say(ready: project.modules.to_h { |it| [it.name, it.path] })
  while (request = Tfleet.hear)
    Tfleet.compilation = Tfleet::Compilation.new(request, environment)
    Tfleet.say(Tfleet.compilation.run)
  end
end
