package main

import (
	"github.com/spf13/cobra"

	"github.com/tensorduct/tensorduct/internal/door/access"
)

// policyFlags say who may use one protocol.
type policyFlags struct {
	protocol, restricted string // the start of its flags' names, and the name of its flag for secrets

	tls                  access.TLS
	useTLS, useMutualTLS bool
	secrets, secretFiles []string
}

func (f *policyFlags) add(cmd *cobra.Command, protocol, title, restricted string) {
	f.protocol, f.restricted = protocol, restricted
	flags := cmd.Flags()
	addSwitch(cmd, &f.useTLS, protocol+"-use-ssl", false, "use TLS for "+title)
	addSwitch(cmd, &f.useMutualTLS, protocol+"-use-ssl-mutual", false, "use TLS for "+title+", and require a client certificate")
	flags.StringVar(&f.tls.Cert, protocol+"-server-cert", "", "the server's certificate chain, a PEM `FILE`")
	flags.StringVar(&f.tls.Key, protocol+"-server-key", "", "the server's private key, a PEM `FILE`")
	flags.StringVar(&f.tls.RootCert, protocol+"-root-cert", "", "the authorities of client certificates, a PEM `FILE`")
	flags.StringArrayVar(&f.secrets, restricted, nil, "require a header for some "+title+" calls, as `GROUPS:KEY=SECRET`; repeatable")
	flags.StringArrayVar(&f.secretFiles, restricted+"-file", nil, "the same with the secret in a file, as `GROUPS:KEY=PATH`; repeatable")
}

func (f *policyFlags) parse(cmd *cobra.Command) (access.Policy, error) {
	p := access.Policy{TLS: f.tls, Rules: access.Rules{}}
	switch {
	case f.useMutualTLS:
		p.TLS.Security = access.MutualTLS
	case f.useTLS:
		p.TLS.Security = access.ServerTLS
	case p.TLS.Cert+p.TLS.Key+p.TLS.RootCert != "":
		return p, usageError(cmd, "certificates and keys need --%s-use-ssl or --%[1]s-use-ssl-mutual", f.protocol)
	}
	for _, text := range f.secrets {
		if err := p.Rules.Add(text); err != nil {
			return p, usageError(cmd, "--%s: %w", f.restricted, err)
		}
	}
	for _, text := range f.secretFiles {
		if err := p.Rules.AddFromFile(text); err != nil {
			return p, usageError(cmd, "--%s-file: %w", f.restricted, err)
		}
	}
	return p, nil
}
