# frozen_string_literal: true

module Tfleet
  # One node's compilation.
  class Compilation
    Serialization = Puppet::Pops::Serialization

    # They are the same on every computer, so that a catalog is too.
    SERVER_FACTS = { 'servername' => 'puppet', 'serverip' => '127.0.0.1', 'serverversion' => Puppet.version }.freeze

    attr_reader :vars

    def initialize(request, environment)
      @name, @facts, @vars, @extensions, @folders = request.values_at('node', 'facts', 'vars', 'extensions', 'folders')
      @classes, @variables = Classification.of(@vars).values_at('classes', 'parameters')
      @environment = environment
      @answers = {}
    end

    def run
      trusted = Puppet::Context::TrustedInformation.new('remote', @name, @extensions)
      Puppet.override(current_environment: @environment, trusted_information: trusted, rich_data: true) do
        Puppet::Parser::Compiler.new(node(trusted)).compile { |catalog| { compiled: on_node(describe(catalog)) } }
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

    def query(query)
      Tfleet.say(query: query)
      answer = Tfleet.hear
      answer.fetch('rows') { raise Puppet::Error, "puppetdb_query: #{answer['error']}" }
    end

    # A setting as the node has it. The paths of the code stay, since a function may read from them.
    def setting(name, value)
      return value unless value.is_a?(String) && name != 'hiera_config'

      value.gsub(%r{#{Regexp.escape(SETTINGS['scratch'])}/(\w+dir)\b}) { @folders.fetch(Regexp.last_match(1)) }
    end

    # Returns whether a var had set it.
    def give_up_variable(name)
      @variables.key?(name).tap { @variables.delete(name) }
    end

    private

    def node(trusted)
      facts = Puppet::Node::Facts.new(@name, { 'clientcert' => @name }.merge(@facts))
      options = { environment: @environment, facts: facts, classes: @classes, parameters: @variables.dup }
      Puppet::Node.new(@name, options).tap do |node|
        node.merge(facts.values)
        node.trusted_data = trusted.to_h
        node.add_server_facts(SERVER_FACTS)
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

    # Any path of ours that has got into the catalog becomes the one that a server would have.
    def on_node(described)
      text = JSON.generate(described, max_nesting: false)
      scratch = SETTINGS['scratch']
      return described unless text.include?(scratch)

      text = text.gsub("#{scratch}/hiera.yaml") { "#{@folders['confdir']}/hiera.yaml" }
      JSON.parse(text.gsub(scratch) { @folders['codedir'] }, max_nesting: false)
    end

    def relative(text)
      text.gsub("#{SETTINGS['scratch']}/environments/#{@environment.name}/", '')
    end
  end
end
