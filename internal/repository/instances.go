package repository

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

const maxInstances = 1024

// Instance is one process of a model's version.
type Instance struct {
	Name    string
	Kind    string // CPU, GPU or MODEL
	Device  int32
	Passive bool // it loads, but takes no calls
}

// CountGPUs returns how many NVIDIA GPUs a model would see.
func CountGPUs(ctx context.Context) int {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	listing, _ := exec.CommandContext(ctx, "nvidia-smi", "-L").Output() // without it there are none
	present := strings.Count("\n"+string(listing), "\nGPU ")
	visible, limited := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	if !limited {
		return present
	}
	count := 0
	for entry := range strings.SplitSeq(visible, ",") { // CUDA stops at the first that is not valid
		entry = strings.TrimSpace(entry)
		index, err := strconv.Atoi(entry)
		if (err != nil || index < 0 || index >= present) && (len(entry) <= 4 || !strings.Contains(string(listing), "UUID: "+entry)) {
			break
		}
		count++
	}
	return count
}

// placeInstances gives every instance group a name, a count, a kind and its GPUs.
func (m *Model) placeInstances(host Host) {
	if m.IsEnsemble() {
		return
	} else if len(m.Config.GetInstanceGroup()) == 0 {
		m.Config.InstanceGroup = []*tritonpb.ModelInstanceGroup{{}}
	}
	gpus, total, active := host.GPUs, 0, false
	for i, group := range m.Config.GetInstanceGroup() {
		group.Name, group.Count = cmp.Or(group.GetName(), fmt.Sprintf("%s_%d", m.Name, i)), max(group.GetCount(), 1)
		available := gpus > 0
		for _, gpu := range group.GetGpus() {
			available = available && gpu >= 0 && int(gpu) < gpus
		}
		if group.GetKind() == tritonpb.ModelInstanceGroup_KIND_GPU && host.GPUAsCPU {
			group.Kind, group.Gpus = tritonpb.ModelInstanceGroup_KIND_CPU, nil
		}
		if group.GetKind() == tritonpb.ModelInstanceGroup_KIND_AUTO {
			if group.Kind = tritonpb.ModelInstanceGroup_KIND_GPU; !available {
				group.Kind, group.Gpus = tritonpb.ModelInstanceGroup_KIND_CPU, nil
			}
		}
		switch onGPU := group.GetKind() == tritonpb.ModelInstanceGroup_KIND_GPU; {
		case onGPU && !available:
			m.fault("instance group %q has KIND_GPU and gpus %v, but this machine has %d GPUs; --gpu-as-cpu runs the group on the CPU", group.GetName(), group.GetGpus(), gpus)
		case onGPU && len(group.GetGpus()) == 0:
			for gpu := range int32(gpus) {
				group.Gpus = append(group.Gpus, gpu)
			}
		case !onGPU && len(group.GetGpus()) > 0:
			m.fault("instance group %q has %s, so it cannot have gpus", group.GetName(), group.GetKind())
		}
		total, active = total+int(group.GetCount())*max(len(group.GetGpus()), 1), active || !group.GetPassive()
	}
	if total > maxInstances {
		m.fault("it has %d instances, the limit is %d", total, maxInstances)
	} else if !active {
		m.fault("every instance group is passive")
	}
}

// Instances lists the processes of each version. A group's count is for each of its GPUs.
func (m *Model) Instances() (instances []Instance) {
	if m.IsEnsemble() {
		return []Instance{{Name: m.Name, Kind: "CPU"}}
	}
	for _, group := range m.Config.GetInstanceGroup() {
		devices := group.GetGpus()
		if len(devices) == 0 {
			devices = []int32{0}
		}
		for i := range group.GetCount() {
			for _, device := range devices {
				kind := strings.TrimPrefix(group.GetKind().String(), "KIND_")
				instances = append(instances, Instance{fmt.Sprintf("%s_%d", group.GetName(), i), kind, device, group.GetPassive()})
			}
		}
	}
	return instances
}
