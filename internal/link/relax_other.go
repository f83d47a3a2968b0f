//go:build !amd64

package link

func relax() {}
