package door

import (
	"context"
	"log/slog"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/logging"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

// LogSettings changes the settings that the request has values for, and returns all the settings.
func (Service) LogSettings(ctx context.Context, r *pb.LogSettingsRequest) (*pb.LogSettingsResponse, error) {
	if len(r.GetSettings()) > 0 { // before the change, which may turn this record off
		slog.Warn("a change of the log's settings requested", "caller", access.Caller(ctx))
	}
	err := logging.Change(func(s *logging.Settings) error {
		for key, value := range r.GetSettings() {
			if value.GetParameterChoice() == nil {
				continue
			}
			if err := setLog(s, key, value); err != nil {
				return err
			}
		}
		return nil
	})
	s := logging.Current()
	if s.Format == logging.Plain {
		s.Format = logging.Default // the nearest name that Triton's clients know
	}
	text := func(value string) *pb.LogSetting {
		return &pb.LogSetting{ParameterChoice: &pb.LogSetting_StringParam{StringParam: ValidText(value)}}
	}
	flag := func(value bool) *pb.LogSetting {
		return &pb.LogSetting{ParameterChoice: &pb.LogSetting_BoolParam{BoolParam: value}}
	}
	return &pb.LogSettingsResponse{Settings: map[string]*pb.LogSetting{
		"log_file": text(s.File), "log_format": text(string(s.Format)),
		"log_info": flag(s.Info), "log_warning": flag(s.Warning), "log_error": flag(s.Error),
		"log_verbose_level": {ParameterChoice: &pb.LogSetting_Uint32Param{Uint32Param: s.Verbose}},
	}}, err
}

func setLog(s *logging.Settings, key string, value *pb.LogSetting) (err error) {
	if key == "log_file" {
		return fault.New(codes.Unimplemented, "the log's file is set only by --log-file")
	}
	switch v := value.GetParameterChoice().(type) {
	case *pb.LogSetting_BoolParam:
		if level := map[string]*bool{"log_info": &s.Info, "log_warning": &s.Warning, "log_error": &s.Error}[key]; level != nil {
			*level = v.BoolParam
			return nil
		}
	case *pb.LogSetting_Uint32Param:
		if key == "log_verbose_level" {
			s.Verbose = v.Uint32Param
			return nil
		}
	case *pb.LogSetting_StringParam:
		if key == "log_format" {
			s.Format, err = logging.ParseFormat(v.StringParam)
			return fault.With(codes.InvalidArgument, err)
		}
	}
	return Invalid("%.100q is not a log setting with a value of that type", key)
}

// TraceSetting changes the sampling of one model, or of all if the request names none, and returns the settings.
func (s Service) TraceSetting(ctx context.Context, r *pb.TraceSettingRequest) (*pb.TraceSettingResponse, error) {
	if s.Tracer == nil {
		return nil, fault.New(codes.Unimplemented, "tracing needs --trace-config mode=opentelemetry")
	}
	if r.GetModelName() != "" {
		m, err := s.models.find(ctx, r.GetModelName(), "")
		if err != nil {
			return nil, err
		}
		m.release()
	}
	changes := map[string][]string{}
	for key, values := range r.GetSettings() {
		switch {
		case key == "trace_file" && len(values.GetValue()) > 0:
			return nil, fault.New(codes.Unimplemented, "trace_file is not supported; traces go to an OpenTelemetry collector")
		case key == "trace_file" || key == "log_frequency": // Triton takes these in any mode, and uses them only for files
		default:
			changes[key] = values.GetValue()
		}
	}
	settings, err := s.Tracer.Configure(r.GetModelName(), changes)
	response := &pb.TraceSettingResponse{Settings: map[string]*pb.TraceValues{}}
	for key, values := range settings {
		response.Settings[key] = &pb.TraceValues{Value: values}
	}
	return response, err
}
