# frozen_string_literal: true

module Tfleet
  # `$settings` would have the compiler's temporary folders.
  module NodesSettings
    def merge_settings(*)
      super
      all = compiler.qualified_variables['settings::all_local']
      own = effective_symtable(false)
      all.each do |name, value|
        all[name] = compiler.qualified_variables["settings::#{name}"] = Tfleet.compilation.setting(name, value)
        own[name] = all[name] if own.bound?(name)
      end
      nil
    end

    Puppet::Parser::Scope.prepend(self)
  end

  # A manifest may assign a variable that has a var's name, as in `$port = lookup('port')`.
  module OwnVariables
    def set_variable(name, value, place, scope)
      table = scope.effective_symtable(false)
      table.delete(name) if scope.is_topscope? && table.bound?(name) && Tfleet.compilation.give_up_variable(name)
      super
    end

    Puppet::Pops::Evaluator::EvaluatorImpl.prepend(self)
  end
end
