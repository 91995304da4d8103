# frozen_string_literal: true

module Tfleet
  # The classes, defined types and node statements of some environments that hold a collector or a query.
  class Collectors
    ASKS_PUPPETDB = /\A(?:puppetdb_query|query_(?:nodes|facts|resources))\z/.freeze

    def initialize(server, environments)
      require 'digest'
      @server = server
      files = environments.flat_map { |name| server.environments.manifests_of(name || server.settings['environment']) }
      @found = kept_or_parsed(files.map { |file| File.read(file).scrub }.grep(/<<\||query/).uniq)
    end

    def none?
      @found.empty?
    end

    # Those that a node has whatever its catalog holds.
    def by_name?(certname)
      @found.any? do |kind, name|
        kind == 'anywhere' || (kind == 'node' && name == certname) || (kind == 'pattern' && certname.match?(name))
      end
    end

    # PuppetDB's tests for the resources that show a node to have one of the others.
    def tests
      @found.filter_map do |kind, name|
        capitalized = name.to_s.split('::').map(&:capitalize).join('::')
        next ['=', 'type', capitalized] if kind == 'define'
        next ['and', ['=', 'type', 'Class'], ['=', 'title', capitalized]] if kind == 'class'

        ['and', ['=', 'type', 'Node'], ['=', 'title', 'default']] if kind == 'default'
      end
    end

    private

    # Parsing takes Puppet, so the answer is kept.
    def kept_or_parsed(texts)
      digest = Digest::SHA256.hexdigest(texts.join)
      @server.store.parse('collectors.json')&.[](digest) ||
        texts.flat_map { |text| definitions_in(text) }.uniq.tap do |found|
          @server.store.write('collectors.json', JSON.generate(digest => found))
        end
    end

    def definitions_in(text)
      Wiring.load_puppet(@server.config_dir)
      found = []
      Puppet::Pops::Parser::EvaluatingParser.new.parse_string(text)._pcore_all_contents([]) do |part, path|
        found.concat(names_of(path.grep(Puppet::Pops::Model::Definition).last)) if collects?(part)
      end
      found
    rescue Puppet::ParseError
      []
    end

    def collects?(part)
      model = Puppet::Pops::Model
      called = part.functor_expr if part.is_a?(model::CallNamedFunctionExpression)
      part.is_a?(model::ExportedQuery) || (called.is_a?(model::QualifiedName) && called.value.match?(ASKS_PUPPETDB))
    end

    def names_of(definition)
      model = Puppet::Pops::Model
      case definition
      when model::HostClassDefinition then [['class', definition.name]]
      when model::ResourceTypeDefinition then [['define', definition.name]]
      when model::NodeDefinition then definition.host_matches.map { |host| node_name(host) }
      else [['anywhere']]
      end
    end

    def node_name(host)
      return ['default'] if host.is_a?(Puppet::Pops::Model::LiteralDefault) || host.value == 'default'

      host.value.is_a?(Regexp) ? ['pattern', host.value.source] : ['node', host.value.to_s.downcase]
    end
  end
end
