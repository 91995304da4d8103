# frozen_string_literal: true

# Loaded into the agent for a dry run, which must publish nothing.

ENV.delete('RUBYOPT')
require 'json'
require 'puppet'

module Tfleet
  # With `--noop` alone, the server would store the catalog, and other nodes would collect its exports.
  module Unstored
    def post(url, body, **options)
      super(url, url.path.include?('/v3/catalog/') ? "#{body}&ignore_cache_save=true" : body, **options)
    end

    Puppet::HTTP::Client.prepend(self)
  end

  # The facts that a real run would have written to the node.
  module DeclaredFacts
    def find_facts
      declared = JSON.parse(File.read("#{__dir__}/facts.json"))
      super.tap { |facts| facts.values.merge!(declared, 'tfleet_dry_run' => true) }
    end

    require 'puppet/configurer'
    Puppet::Configurer.prepend(self)
  end
end
