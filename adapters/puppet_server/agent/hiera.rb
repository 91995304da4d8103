# frozen_string_literal: true

module Tfleet
  # Puts our level first in the server's own hiera.yaml. The text is edited, so that its comments stay.
  module HieraLevel
    # Without a `hierarchy`, Hiera has this one.
    USUAL = { 'name' => 'Common', 'path' => 'common.yaml' }.freeze
    HIERARCHY = /^hierarchy:[ \t]*(?:\[\])?[ \t]*(?:#.*)?\r?(?:\n|\z)((?:[ \t]*(?:#.*)?\r?\n)*)(?=( *)- |)/.freeze

    class << self
      def add(file, folder)
        text = File.exist?(file) ? File.read(file, mode: 'r:BOM|UTF-8') : "version: 5\n"
        level = { 'name' => 'tfleet', 'data_hash' => 'json_data', 'datadir' => folder,
                  'path' => '%{trusted.certname}.json' }
        return if parse(text)['hierarchy']&.include?(level)

        File.write(file, with_level(text, level) || refuse(file, level))
      end

      private

      def parse(text)
        require 'yaml'
        YAML.safe_load(text, permitted_classes: [Symbol], aliases: true) || {}
      end

      def with_level(text, level)
        config = parse(text)
        item = "- #{JSON.generate(level)}\n"
        edited = text.sub(HIERARCHY) { "hierarchy:\n#{Regexp.last_match(2)}#{item}#{Regexp.last_match(1)}" }
        edited = "#{text.chomp}\nhierarchy:\n#{item}- #{JSON.generate(USUAL)}\n" unless config.key?('hierarchy')
        wanted = config.merge('version' => 5, 'hierarchy' => [level, *config.fetch('hierarchy', [USUAL])])
        edited if parse(edited) == wanted
      end

      def refuse(file, level)
        raise Refusal.new("#{file}: tfleet cannot add its level to this file",
                          "give it `version: 5`, and put this first under `hierarchy`: #{JSON.generate(level)}")
      end
    end
  end
end
