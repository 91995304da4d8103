# frozen_string_literal: true

# Runs on a node. It shows the node's key and a request for it, or installs the certificate that was signed.

require 'json'
require 'puppet'

module Tfleet
  # The files in the agent's `ssldir`.
  class Identity
    def initialize(order)
      @order = order
      @name = order['name']
      Puppet.initialize_settings
      Puppet.settings.preferred_run_mode = 'agent'
      Puppet::SSL::Oids.register_puppet_oids
    end

    # Changes nothing.
    def show
      return { calls_itself: Puppet[:certname] } if other_name?

      Puppet[:certname] = @name
      { key: own_fingerprint, serial: provider.load_client_cert(@name)&.serial&.to_s,
        authority: fingerprint(provider.load_cacerts&.first) }
    end

    # An agent that has not started yet gets its name and its key here.
    def request
      return show if other_name?

      system('puppet', 'config', 'set', 'certname', @name, exception: true) unless named?
      Puppet[:certname] = @name
      Puppet.settings.use(:main, :ssl)
      key = with_lock { provider.load_private_key(@name) || new_key }
      show.merge(request: request_for(key, request_options).to_pem)
    end

    def install
      Puppet[:certname] = @name
      with_lock { save(*@order.values_at('ca', 'crl', 'certificate')) }
      {}
    end

    private

    def provider
      Puppet::X509::CertProvider.new
    end

    # Otherwise its name changes with the host's domain.
    def named?
      Puppet.settings.set_by_config?(:certname)
    end

    # Its scheduled runs would go on under that name.
    def other_name?
      Puppet[:certname] != @name && (named? || File.exist?(Puppet[:hostcert]))
    end

    def own_fingerprint
      key = provider.load_private_key(@name)
      key && fingerprint(request_for(key))
    end

    # That of the key in a certificate or a request.
    def fingerprint(holder)
      holder && OpenSSL::Digest.hexdigest('SHA256', holder.class.new(holder.to_der).public_key.to_der)
    end

    def request_for(key, options = {})
      Puppet::SSL::CertificateRequest.new(@name).generate(key, options)
    end

    def save(authority, revocations, certificate)
      provider.save_cacerts(provider.load_cacerts_from_pem(authority))
      provider.save_crls(provider.load_crls_from_pem(revocations))
      provider.save_client_cert(@name, provider.load_client_cert_from_pem(certificate))
      provider.delete_request(@name)
    end

    # A scheduled run may be making a key at this moment.
    def with_lock
      lock = Puppet::Util::Pidlock.new(Puppet[:ssl_lockfile])
      raise "another run holds #{Puppet[:ssl_lockfile]}" unless 120.times.any? { lock.lock || !sleep(0.5) }

      yield
    ensure
      lock.unlock
    end

    def new_key
      key = OpenSSL::PKey::EC.generate(Puppet[:named_curve]) if Puppet[:key_type] == 'ec'
      (key || OpenSSL::PKey::RSA.new(Puppet[:keylength].to_i)).tap { |it| provider.save_private_key(@name, it) }
    end

    # What the agent asks for by itself stays in, so that the server can refuse it if it is not declared.
    def request_options
      attributes = Puppet::SSL::CertificateRequestAttributes.new(Puppet[:csr_attributes]).tap(&:load)
      saved = saved_request
      names = [*Puppet[:dns_alt_names].split(/\s*,\s*/), *saved&.subject_alt_names, *@order['alt_names']].join(',')
      { csr_attributes: attributes.custom_attributes, extension_requests: extensions(attributes, saved),
        dns_alt_names: names }.reject { |_, value| value.empty? }
    end

    def saved_request
      provider.load_request(@name)&.then { |it| Puppet::SSL::CertificateRequest.from_instance(it) }
    end

    def extensions(attributes, saved)
      own = saved&.request_extensions.to_a.to_h { |it| it.values_at('oid', 'value') }
      own.delete('subjectAltName')
      by_oid = own.merge(attributes.extension_requests).transform_keys { |it| OpenSSL::ASN1::ObjectId.new(it).oid }
      by_oid.merge(@order['extensions'])
    end
  end
end

order = JSON.parse(File.read('order.json'))
puts "tfleet: #{JSON.generate(Tfleet::Identity.new(order).public_send(order['command']))}"
