# frozen_string_literal: true

# The Hiera backend for a host's vars. It interpolates nothing, so `%{…}` in a value stays text.
Puppet::Functions.create_function(:'tfleet::vars') do
  def vars(key, _options, context)
    Tfleet.compilation.vars.fetch(key) { context.not_found }
  end
end
