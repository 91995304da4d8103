# frozen_string_literal: true

module Tfleet
  # What certificates, requests and lists of revocations say.
  module Description
    PUPPETS_OIDS = '1.3.6.1.4.1.34380.1.'
    ALT_NAMES_OID = '2.5.29.17'

    class << self
      def of_certificate(pem)
        certificate = OpenSSL::X509::Certificate.new(pem)
        own = certificate.extensions.select { |it| oid_of(it).start_with?(PUPPETS_OIDS, ALT_NAMES_OID) }
        describe(certificate, own).merge('serial' => certificate.serial.to_s)
      end

      def of_request(pem)
        request = OpenSSL::X509::Request.new(pem)
        subject = request.subject.to_s if request.verify(request.public_key)
        describe(request, extensions_of(request)).merge('subject' => subject)
      end

      def of_revocations(pem)
        OpenSSL::X509::CRL.new(pem).revoked.map { |it| it.serial.to_s }
      end

      private

      def describe(holder, extensions)
        alt_names, others = extensions.partition { |it| oid_of(it) == ALT_NAMES_OID }
        { 'key' => OpenSSL::Digest.hexdigest('SHA256', holder.public_key.to_der),
          'alt_names' => alt_names.flat_map { |it| it.value.split(', ') }.map { |it| it.sub('IP Address', 'IP') }.sort,
          'extensions' => others.to_h { |it| [oid_of(it), text_of(it)] } }
      end

      def extensions_of(request)
        attributes = request.attributes.select { |it| %w[extReq msExtReq].include?(it.oid) }
        listed = attributes.flat_map { |it| it.value.value.flat_map(&:value) }
        listed.map { |it| OpenSSL::X509::Extension.new(it.to_der) }
      end

      def oid_of(extension)
        OpenSSL::ASN1.decode(extension.to_der).value.first.oid
      end

      def text_of(extension)
        bytes = OpenSSL::ASN1.decode(extension.to_der).value.last.value
        OpenSSL::ASN1.decode(bytes).value.to_s.dup.force_encoding('UTF-8').scrub
      rescue OpenSSL::ASN1::ASN1Error
        bytes.dup.force_encoding('UTF-8').scrub
      end
    end
  end
end
