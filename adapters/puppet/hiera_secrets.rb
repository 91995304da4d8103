# frozen_string_literal: true

module Tfleet
  # Tells tfleet each value that Hiera gets from a backend other than plain data, such as eyaml or Vault.
  module HieraSecrets
    PLAIN = %w[yaml_data json_data hocon_data tfleet::vars].freeze

    def self.leaves(value)
      case value
      when Hash then leaves(value.values)
      when Array then value.flat_map { |item| leaves(item) }
      when Puppet::Pops::Types::PSensitiveType::Sensitive then leaves(value.unwrap)
      when String, Numeric then [value.to_s.dup.force_encoding('UTF-8').scrub]
      else []
      end
    end

    def invoke_with_location(_invocation, _location, key, *)
      value = super
      is_plain = PLAIN.include?(function_name) || key.to_s == 'lookup_options'
      Tfleet.say(secrets: HieraSecrets.leaves(value)) unless is_plain
      value
    end

    lookup = Puppet::Pops::Lookup
    [lookup::DataHashFunctionProvider, lookup::LookupKeyFunctionProvider, lookup::DataDigFunctionProvider]
      .each { |provider| provider.prepend(self) }
  end
end
