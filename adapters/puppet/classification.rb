# frozen_string_literal: true

module Tfleet
  # What a host's vars say in the terms of a node classifier. It is the same with a server and without.
  module Classification
    # Puppet sets these itself.
    RESERVED = %w[classes environment facts trusted server_facts name title module_name caller_module_name].freeze

    def self.of(vars)
      parameters = vars.select { |name, _| name.match?(/\A[A-Za-z_]\w*\z/) && !RESERVED.include?(name) }
      { 'classes' => vars['classes'] || [], 'parameters' => parameters }
    end
  end
end
