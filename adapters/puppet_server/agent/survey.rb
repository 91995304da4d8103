# frozen_string_literal: true

module Tfleet
  # Which of a fleet's nodes export, which may collect, and what their stored catalogs were compiled from.
  class Survey
    SECONDS_TO_STORE = 60

    def initialize(server, fleet)
      @store = server.store
      @database = server.puppetdb
      lines = @store.read('fleets', fleet, 'nodes').to_s.lines.map { |line| line.split("\t", 3) }
      @digests = lines.to_h { |name, digest, _| [name, digest] }
      environments = lines.map { |_, _, entry| JSON.parse(entry, max_nesting: false)['environment'] }
      @collectors = Collectors.new(server, environments.uniq)
    end

    # PuppetDB stores a catalog some time after the server has sent it, so those of `awaited` are waited for.
    def take(awaited)
      nodes = @digests.keys.to_h { |name| [name, { classified_at: time_of(name, 'json')&.to_f }] }
      return { nodes: nodes } if !@database || @collectors.none?

      add_catalogs(nodes, wait_for_catalogs(awaited))
      exports = @database.query('resources[certname, type, title, resource] { exported = true }')
      mark(nodes, :exports, exports)
      mark(nodes, :may_collect, containers)
      { nodes: nodes, exports: digest_of(exports) }
    end

    private

    def digest_of(rows)
      Digest::SHA256.hexdigest(rows.map { |row| row.sort.to_s }.sort.join)
    end

    def mark(nodes, trait, rows)
      rows.each { |row| nodes[row['certname']]&.store(trait, true) }
    end

    def add_catalogs(nodes, times)
      nodes.each do |name, node|
        node.merge!(has_catalog: times.key?(name), is_current: current?(name, times[name]),
                    may_collect: @collectors.by_name?(name))
      end
    end

    def time_of(name, extension)
      File.mtime("#{@store.folder}/hiera/#{name}.#{extension}")
    rescue Errno::ENOENT
      nil
    end

    def stored_since?(name, extension, stored_at)
      since = time_of(name, extension)
      !since.nil? && !stored_at.nil? && stored_at >= since.floor(3)
    end

    def current?(name, stored_at)
      stored_since?(name, 'digest', stored_at) && File.read("#{@store.folder}/hiera/#{name}.digest") == @digests[name]
    end

    def catalog_times
      rows = @database.query('catalogs[certname, producer, producer_timestamp] { }')
      rows.reject! { |row| row['producer'] == PuppetDb::PRODUCER }
      rows.to_h { |row| [row['certname'], Time.iso8601(row['producer_timestamp'])] }
    end

    def wait_for_catalogs(awaited)
      deadline = Time.now + SECONDS_TO_STORE
      loop do
        times = catalog_times
        late = awaited.find { |name| time_of(name, 'json') && !stored_since?(name, 'json', times[name]) }
        return times unless late
        raise Refusal.new("PuppetDB has not stored the catalog of #{late}", 'its log says why') if Time.now > deadline

        sleep(0.3)
      end
    end

    def containers
      tests = @collectors.tests
      tests.empty? ? [] : @database.query(['from', 'resources', ['extract', ['certname'], ['or', *tests]]])
    end
  end
end
