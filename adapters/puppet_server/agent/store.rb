# frozen_string_literal: true

require 'fileutils'
require 'json'

module Tfleet
  # An error that tfleet shows as it is, with its fix.
  class Refusal < StandardError
    attr_reader :hint

    def initialize(message, hint)
      super(message)
      @hint = hint
    end
  end

  # What tfleet keeps on a server. Only root and the server's group can enter `data`.
  #
  #   enc                 the classifier
  #   hiera/              each node's vars, which the classifier writes
  #   data/fleets/NAME    a link to the fleet's current release. To replace it is to publish
  #   data/previews/NAME  the same for `configure --check`, while that runs
  #   data/releases/ID/   the fleet's manifest, names and nodes, and a link to its code
  #   data/code/DIGEST/   an environment, which several releases may share
  #   data/keys/NAME      whose certificates the fleet manages
  class Store
    FOLDERS = %w[fleets previews releases code keys].freeze

    attr_reader :folder

    def initialize(config_dir)
      @folder = "#{config_dir}/tfleet"
    end

    def path(*steps)
      File.join(@folder, 'data', *steps)
    end

    def read(*steps)
      File.read(path(*steps))
    rescue Errno::ENOENT
      nil
    end

    def parse(*steps)
      JSON.parse(read(*steps) || 'null')
    end

    def write(name, text)
      Store.replace(path(name), text)
    end

    # By its name, what each file or folder of a kind holds.
    def each_of(kind)
      names_in(kind).to_h { |name| [name, yield(name)] }
    end

    def names_in(*steps)
      Dir.glob('*', base: path(*steps))
    end

    # A reader finds the old content or the new one.
    def self.replace(file, text, mode = 0o644)
      draft = beside(file)
      File.open(draft, 'wb', mode) { |it| it.write(text) && it.fsync }
      File.rename(draft, file)
    end

    def self.link(target, link)
      draft = beside(link)
      File.symlink(target, draft)
      File.rename(draft, link)
    end

    def self.beside(file)
      "#{File.dirname(file)}/.#{token}"
    end

    def self.token
      Random.urandom(6).unpack1('H*')
    end

    # Does some work under the lock, and then removes what it has left unused.
    def change
      File.open(path('.lock'), 'w') { |file| file.flock(File::LOCK_EX) && yield.tap { sweep } }
    end

    # Stores the files that follow on stdin. Nothing reads them before they are linked.
    def receive(release)
      code = path('code', release['code'])
      if release['code_files']
        draft = receive_files(Store.beside(code), release['code_files'])
        File.rename(draft, code) unless File.exist?(code)
      end
      receive_files(path('releases', Store.token), release['files']).tap do |folder|
        File.symlink("../../code/#{release['code']}", "#{folder}/code")
      end
    end

    private

    # Removes what no link leads to: earlier releases, and all that a run left when it was cut off.
    def sweep
      used = Dir.glob(%w[{fleets,previews}/* {fleets,previews}/*/code], base: path)
      all = Dir.glob('{releases,code}/{*,.??*}', base: path)
      FileUtils.rm_rf([all, used].map { |names| names.map { |name| File.realpath(path(name)) } }.reduce(:-))
      forget_vars_of_departed
    end

    def forget_vars_of_departed
      files = Dir.glob('*', base: "#{@folder}/hiera")
      return if files.empty?

      names = names_in('fleets').flat_map { |fleet| read('fleets', fleet, 'names').split("\n") }
      kept = names.flat_map { |name| ["#{name}.json", "#{name}.digest"] }
      FileUtils.rm_f((files - kept).map { |file| "#{@folder}/hiera/#{file}" })
    end

    def receive_files(folder, files)
      Dir.mkdir(folder)
      files.each do |file|
        target = File.join(folder, file['path'])
        FileUtils.mkdir_p(File.dirname(target))
        File.open(target, 'wb', file['is_program'] ? 0o755 : 0o644) do |it|
          raise 'the files were cut off' if IO.copy_stream($stdin, it, file['size']) != file['size']

          it.fsync
        end
      end
      folder
    end
  end
end
