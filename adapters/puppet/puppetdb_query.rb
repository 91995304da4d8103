# frozen_string_literal: true

# tfleet answers it, from its store or from the PuppetDB that the project names.
Puppet::Functions.create_function(:puppetdb_query) do
  def puppetdb_query(query)
    Tfleet.compilation.query(query)
  end
end
