# frozen_string_literal: true

module Tfleet
  # The server's certificate authority. It is read from its files, and changed only through its API.
  class Authority
    def initialize(settings, store, service)
      @folder, @oids = settings.values_at('cadir', 'oids')
      @store = store
      @service = service
    end

    def describe_all
      now = described_files
      { 'signed' => in_folder(now, 'signed/'), 'requests' => in_folder(now, 'requests/'),
        'revoked' => now.dig('ca_crl.pem', 1) || [], 'key' => now.dig('ca_crt.pem', 1, 'key') }
    end

    # `expected` is the description that the request must have.
    def sign(name, pem, expected)
      require 'openssl'
      refuse_undeclared(name, Description.of_request(pem), expected)
      clean(name)
      change('PUT', "certificate_request/#{name}", pem, 'text/plain')
      # The server may sign by itself.
      set_state(name, 'signed') unless File.exist?(signed(name))
      return if describe_file("signed/#{name}.pem")['key'] == expected['key']

      clean(name)
      raise Refusal.new('another request took the place of its own', 'run this again')
    end

    # Revokes and deletes a certificate, and deletes any request.
    def clean(name)
      set_state(name, 'revoked') if File.exist?(signed(name))
      return unless File.exist?(signed(name)) || File.exist?("#{@folder}/requests/#{name}.pem")

      change('DELETE', "certificate_status/#{name}")
    end

    def files_for(names)
      { 'ca' => File.read("#{@folder}/ca_crt.pem"), 'crl' => File.read("#{@folder}/ca_crl.pem"),
        'certificates' => names.select { |it| File.exist?(signed(it)) }.to_h { |it| [it, File.read(signed(it))] } }
    end

    private

    # Parsing thousands of certificates would take seconds, so each file's description is kept.
    def described_files
      kept = @store.parse('certificates.json') || {}
      now = Dir.glob(%w[{signed,requests}/*.pem ca_cr{l,t}.pem], base: @folder).to_h do |file|
        stamp = File.mtime("#{@folder}/#{file}").strftime('%s.%N')
        [file, kept.dig(file, 0) == stamp ? kept[file] : [stamp, describe_file(file)]]
      end
      @store.write('certificates.json', JSON.generate(now)) if now != kept && File.exist?(@store.path)
      now
    end

    def signed(name)
      "#{@folder}/signed/#{name}.pem"
    end

    def in_folder(described, folder)
      found = described.select { |file, _| file.start_with?(folder) }
      found.to_h { |file, (_, description)| [File.basename(file, '.pem'), description] }
    end

    def set_state(name, state)
      change('PUT', "certificate_status/#{name}", JSON.generate(desired_state: state))
    end

    def change(method, path, *body)
      answer = @service.call(method, "/puppet-ca/v1/#{path}", *body)
      return if answer.code.start_with?('2')

      raise Refusal.new("its certificate authority answered #{answer.code}: #{answer.body.to_s.strip}",
                        'see ca.conf and auth.conf on the server')
    end

    def refuse_undeclared(name, found, expected)
      if found.values_at('subject', 'key') != ["/CN=#{name}", expected['key']]
        raise Refusal.new('its request is not for its own name and key', 'run `puppet ssl clean` there')
      end

      asked, declared = [found, expected].map { |it| claims(it) - ["DNS:#{name}"] }
      return if asked.sort == declared.sort

      raise Refusal.new("its certificate request asks for #{(asked - declared).join(', ')}, which is not declared",
                        'declare that in `extension_requests` or `dns_alt_names`, or remove it and the request there')
    end

    def claims(description)
      description['alt_names'] + description['extensions'].map { |oid, value| "#{@oids.key(oid) || oid} = #{value}" }
    end

    def describe_file(file)
      require 'openssl'
      pem = File.read("#{@folder}/#{file}")
      return Description.of_revocations(pem) if file == 'ca_crl.pem'

      file.start_with?('requests/') ? Description.of_request(pem) : Description.of_certificate(pem)
    end
  end
end
