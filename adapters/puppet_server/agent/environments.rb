# frozen_string_literal: true

module Tfleet
  # The server's environments. Ours are links through a fleet's own link, so one rename changes code and data.
  class Environments
    GUARD = <<~PUPPET
      class tfleet_dry_run {
        unless $facts['tfleet_dry_run'] { fail('tfleet is trying unpublished code on this node; run again in a moment') }
      }
    PUPPET

    def initialize(settings, store)
      @settings = settings
      @folders = settings['environmentpath'].split(':')
      @store = store
    end

    def folder_of(name)
      @folders.map { |folder| "#{folder}/#{name}" }.find { |path| File.exist?(path) }
    end

    # By name, the fleet that has published it, or nil for one of the server's own. An empty one is left out.
    def owners
      paths = @folders.reverse.flat_map { |folder| Dir.glob("#{folder}/*") }
      in_use = paths.select { |path| fleet_of(path) || !Dir.glob('*/**/*.pp', base: path).empty? }
      in_use.to_h { |path| [File.basename(path), fleet_of(path)] }
    end

    def link(name, target)
      FileUtils.mkdir_p(@folders.first)
      path = "#{@folders.first}/#{name}"
      if File.directory?(path) && !File.symlink?(path)
        Dir.empty?(path) ? Dir.rmdir(path) : File.rename(path, "#{path}.before-tfleet")
      end
      Store.link(target, path)
      keep_production
    end

    # Removes those of a fleet's links that are not `kept`.
    def unlink(kind, fleet, kept = [])
      Dir.glob("#{@folders.first}/*").each do |path|
        is_own = File.symlink?(path) && File.readlink(path).start_with?(@store.path(kind, fleet, ''))
        File.delete(path) if is_own && !kept.include?(File.basename(path))
      end
      keep_production
    end

    # The first of `files` that the environment lacks or has otherwise.
    def first_difference(name, files)
      require 'digest'
      files.keys.find do |file|
        path = "#{folder_of(name)}/#{file}"
        !File.file?(path) || !Digest::SHA256.file(path).hexdigest.start_with?(files[file])
      end
    end

    # Makes a copy of an environment that compiles only for a dry run, since a scheduled run may come in between.
    def guard(source, copy)
      FileUtils.mkdir_p("#{copy}/tfleet-guard/tfleet_dry_run/manifests")
      File.write("#{copy}/tfleet-guard/tfleet_dry_run/manifests/init.pp", GUARD)
      (Dir.children(source) - ['environment.conf']).each { |it| File.symlink("#{source}/#{it}", "#{copy}/#{it}") }
      others = settings_in(source).grep_v(/^\s*(modulepath|config_version|environment_timeout)\b/)
      own = ["modulepath = #{modulepath_of(source)}:tfleet-guard", 'environment_timeout = 0']
      File.write("#{copy}/environment.conf", "#{(others + own).join("\n")}\n")
    end

    def manifests_of(name)
      folder = folder_of(name) or return []
      modulepath = modulepath_of(folder).sub('$basemodulepath') { @settings['basemodulepath'] }.split(':')
      patterns = modulepath.map { |it| "#{File.expand_path(it, folder)}/*/{manifests,functions}/**/*.pp" }
      main = File.expand_path(setting(folder, 'manifest') || 'manifests', folder)
      Dir.glob([*patterns, main.end_with?('.pp') ? main : "#{main}/**/*.pp"])
    end

    private

    # Once the folder of environments exists, a server without this one takes no reports.
    def keep_production
      path = "#{@folders.first}/production"
      Dir.mkdir(path) if File.exist?(@folders.first) && !File.exist?(path) && !File.symlink?(path)
    end

    def fleet_of(path)
      File.readlink(path)[%r{\A#{Regexp.escape(@store.path('fleets'))}/([^/]+)/code\z}, 1] if File.symlink?(path)
    end

    def settings_in(folder)
      File.exist?("#{folder}/environment.conf") ? File.readlines("#{folder}/environment.conf", chomp: true) : []
    end

    def setting(folder, name)
      settings_in(folder).filter_map { |line| line[/^\s*#{name}\s*=\s*["']?([^"'\s]+)/, 1] }.last
    end

    def modulepath_of(folder)
      setting(folder, 'modulepath') || 'modules:$basemodulepath'
    end
  end
end
