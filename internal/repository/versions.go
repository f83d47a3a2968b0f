package repository

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// versionLike matches names such as "01", "v2", "1.0" and "2 copy".
var versionLike = regexp.MustCompile(`(?i)^\s*(v|ver|version)?[ _.+-]?\d+([. ].*)?$`)

func parseVersion(name string) (version int64, ok bool) {
	version, err := strconv.ParseInt(name, 10, 64)
	return version, err == nil && version >= 0 && strconv.FormatInt(version, 10) == name
}

func (m *Model) chooseVersions() {
	entries, err := list(m.Dir)
	if err != nil {
		m.fault("%v", unreadable(m.Dir, err))
		return
	}
	for _, e := range entries {
		version, numbered := parseVersion(e.name)
		switch {
		case numbered && e.isDir():
			m.Versions = append(m.Versions, version)
		case numbered && e.err == nil:
			m.warn("%q is not served: a version is a directory", e.path)
		case e.isDir() && versionLike.MatchString(e.name):
			m.warn("%q is not served: a version's name is a plain number such as 1, with no leading zero", e.path)
		}
	}
	slices.Sort(m.Versions)
	slices.Reverse(m.Versions)
	m.applyVersionPolicy()
	if len(m.Versions) == 0 && m.IsEnsemble() && !slices.ContainsFunc(entries, entry.isDir) {
		m.Versions = []int64{1} // git keeps no empty directory
	} else if len(m.Versions) == 0 {
		m.fault("it has no version to serve: a directory such as %q, which its version_policy admits", filepath.Join(m.Dir, "1"))
	}
}

func (m *Model) applyVersionPolicy() {
	if m.Config.GetVersionPolicy().GetPolicyChoice() == nil {
		m.Config.VersionPolicy = &tritonpb.ModelVersionPolicy{
			PolicyChoice: &tritonpb.ModelVersionPolicy_Latest_{Latest: &tritonpb.ModelVersionPolicy_Latest{NumVersions: 1}},
		}
	}
	if latest := m.Config.GetVersionPolicy().GetLatest(); latest != nil {
		m.Versions = m.Versions[:min(len(m.Versions), int(latest.GetNumVersions()))]
	} else if specific := m.Config.GetVersionPolicy().GetSpecific(); specific != nil {
		for _, version := range specific.GetVersions() {
			if !slices.Contains(m.Versions, version) {
				m.Ignored = append(m.Ignored, fmt.Sprintf("version_policy names version %d, which has no directory", version))
			}
		}
		m.Versions = slices.DeleteFunc(m.Versions, func(version int64) bool { return !slices.Contains(specific.GetVersions(), version) })
	}
}
