# frozen_string_literal: true

require 'json'
require 'yaml'

module Tfleet
  # The server's external node classifier. It also writes the node's Hiera data, so that both are of one release.
  class Classifier
    def initialize(folder, name)
      @folder = folder
      @name = name
    end

    # Returns nil for a node outside the fleets.
    def classify
      return unless @name.match?(/\A[a-z0-9_][a-z0-9._-]*\z/)

      links.each do |link|
        answer = from_link(link)
        return answer if answer
      end
      File.delete(*Dir.glob("#{@folder}/hiera/#{@name}.{json,digest}"))
      nil
    end

    private

    def links
      previews = Dir.glob("#{@folder}/data/previews/*").select { |link| previewed?(link) }
      previews + Dir.glob("#{@folder}/data/fleets/*")
    end

    def previewed?(link)
      preview = JSON.parse(File.read("#{link}/preview.json"))
      preview['nodes'].include?(@name) && Time.now.to_i < preview['until']
    rescue Errno::ENOENT
      false
    end

    # A sync may replace the release, and remove the old one, at any moment.
    def from_link(link)
      release = File.realpath(link)
      from_release(release)
    rescue Errno::ENOENT
      return unless File.exist?(link)

      File.realpath(link) == release ? raise : retry
    end

    def from_release(release)
      digest, entry = find_entry("#{release}/nodes")
      return unless entry

      vars = vars_of(release, entry)
      write('json', JSON.generate(literal(vars), max_nesting: false))
      answer = classification_of(vars, release)
      return for_dry_run(answer, release, entry) if File.exist?("#{release}/preview.json")

      note_digest(digest)
      answer.merge(entry.slice('environment').compact)
    end

    def classification_of(vars, release)
      assigned = JSON.parse(File.read("#{release}/assigned.json"))
      Classification.of(vars).tap { |it| it['parameters'].reject! { |name, _| assigned.include?(name) } }
    end

    def for_dry_run(answer, release, entry)
      environments = JSON.parse(File.read("#{release}/preview.json"))['environments']
      classes = answer['classes'].is_a?(Hash) ? answer['classes'] : answer['classes'].to_h { |name| [name, nil] }
      answer.merge('classes' => { 'tfleet_dry_run' => nil }.merge(classes),
                   'environment' => environments.fetch(entry['environment'].to_s))
    end

    # The lines are sorted by name, so a search reads a few of them whatever the fleet's size.
    def find_entry(path)
      File.open(path, 'rb') do |file|
        start = (0..file.size).bsearch { |offset| fields_from(file, offset).first >= @name }
        name, digest, entry = fields_from(file, start)
        [digest, JSON.parse(entry.force_encoding('UTF-8'), max_nesting: false)] if name == @name
      end
    end

    # Those of the first line that starts at or after the offset. Past the last line is a name that sorts after any.
    def fields_from(file, offset)
      file.seek([offset - 1, 0].max)
      file.gets if offset.positive?
      (file.gets || '~').split("\t", 3)
    end

    def vars_of(release, entry)
      layers = entry['shared'].map do |start, size|
        JSON.parse(File.binread("#{release}/shared", size, start).force_encoding('UTF-8'), max_nesting: false)
      end
      {}.merge(*layers, entry['vars'], 'tfleet_groups' => entry['groups'])
    end

    # Hiera would interpolate `%{…}`.
    def literal(value)
      case value
      when String then value.gsub('%{', "%{literal('%')}{")
      when Array then value.map { |item| literal(item) }
      when Hash then value.to_h { |key, item| [literal(key), literal(item)] }
      else value
      end
    end

    # The file's time is that of the node's first classification by this release.
    def note_digest(digest)
      path = "#{@folder}/hiera/#{@name}.digest"
      write('digest', digest) unless File.exist?(path) && File.read(path) == digest
    end

    def write(extension, text)
      draft = "#{@folder}/hiera/.#{Process.pid}"
      File.write(draft, text, perm: 0o600)
      File.chown(File.stat("#{@folder}/hiera").uid, nil, draft)
      File.rename(draft, "#{@folder}/hiera/#{@name}.#{extension}")
    end
  end
end

Encoding.default_external = 'UTF-8'
answer = Tfleet::Classifier.new(__dir__, ARGV.fetch(0)).classify
earlier = "#{__dir__}/earlier_enc"
exec(*File.read(earlier).split, *ARGV) if !answer && File.exist?(earlier)
puts YAML.dump(answer || {})
