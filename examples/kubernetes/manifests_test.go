package kubernetes_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/drover/drover/worker"
)

// manifest holds a file's scalars by their dotted paths.
type manifest map[string]string

func read(t *testing.T, file string) manifest {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		t.Fatal(err)
	}
	m := manifest{}
	m.add(document.Content[0], "")
	return m
}

func (m manifest) add(node *yaml.Node, path string) {
	if node.Kind == yaml.ScalarNode {
		m[path[1:]] = node.Value
	}
	for i, child := range node.Content {
		if node.Kind == yaml.SequenceNode {
			m.add(child, path+"."+strconv.Itoa(i))
		} else if i%2 == 1 {
			m.add(child, path+"."+node.Content[i-1].Value)
		}
	}
}

func TestManifestsAgree(t *testing.T) {
	const pod, container = "spec.template.spec.", "spec.template.spec.containers.0."
	configMap, deployment := read(t, "configmap.yaml"), read(t, "deployment.yaml")
	service, scaler := read(t, "service.yaml"), read(t, "scaledobject.yaml")

	// The file gets only the variables that the Deployment provides.
	t.Setenv("AMQP_URL", "")
	t.Setenv("REDIS_URL", "")
	secrets := map[string]string{"amqp-url": "amqp://127.0.0.1", "redis-url": "redis://127.0.0.1"}
	for _, env := range []string{container + "env.0.", container + "env.1."} {
		t.Setenv(deployment[env+"name"], secrets[deployment[env+"valueFrom.secretKeyRef.key"]])
	}
	file := filepath.Join(t.TempDir(), "drover.yaml")
	if err := os.WriteFile(file, []byte(configMap["data.drover.yaml"]), 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := worker.ReadConfig(file)
	if err != nil {
		t.Fatal(err)
	}

	namespace, port := deployment["metadata.namespace"], deployment[container+"ports.0.name"]
	app := deployment["spec.template.metadata.labels.app"]
	consumer := strings.TrimSuffix(strings.TrimPrefix(scaler["spec.triggers.0.metadata.valueLocation"], "consumers."), ".workers")
	for what, pair := range map[string][2]string{
		"ConfigMap namespace":    {configMap["metadata.namespace"], namespace},
		"Service namespace":      {service["metadata.namespace"], namespace},
		"ScaledObject namespace": {scaler["metadata.namespace"], namespace},
		"Deployment selector":    {deployment["spec.selector.matchLabels.app"], app},
		"Service selector":       {service["spec.selector.app"], app},
		"Service target":         {service["spec.ports.0.targetPort"], port},
		"listen":                 {config.Listen, ":" + deployment[container+"ports.0.containerPort"]},
		"liveness path":          {deployment[container+"livenessProbe.httpGet.path"], "/healthz"},
		"liveness port":          {deployment[container+"livenessProbe.httpGet.port"], port},
		"readiness path":         {deployment[container+"readinessProbe.httpGet.path"], "/readyz"},
		"readiness port":         {deployment[container+"readinessProbe.httpGet.port"], port},
		"volume":                 {deployment[pod+"volumes.0.configMap.name"], configMap["metadata.name"]},
		"mount":                  {deployment[container+"volumeMounts.0.name"], deployment[pod+"volumes.0.name"]},
		"scale target":           {scaler["spec.scaleTargetRef.name"], deployment["metadata.name"]},
		"most replicas":          {scaler["spec.maxReplicaCount"], strconv.Itoa(config.Consumers[consumer].Scale.MaxWorkers)},
		"scaler URL": {
			scaler["spec.triggers.0.metadata.url"],
			fmt.Sprintf("http://%s.%s.svc:%s/scale", service["metadata.name"], namespace, service["spec.ports.0.port"]),
		},
	} {
		if pair[0] == "" || pair[0] != pair[1] {
			t.Errorf("%s is %q, want %q", what, pair[0], pair[1])
		}
	}
	if _, set := deployment[container+"volumeMounts.0.subPath"]; set {
		t.Error("a subPath mount is never updated")
	}
	grace, err := time.ParseDuration(deployment[pod+"terminationGracePeriodSeconds"] + "s")
	if err != nil || grace <= config.DrainTimeout {
		t.Errorf("grace period %v (%v) is not above drain_timeout %v", grace, err, config.DrainTimeout)
	}
}

// The names are those of https://keda.sh/docs/2.13/scalers/metrics-api.
func TestTriggerHasKEDAFormat(t *testing.T) {
	scaler := read(t, "scaledobject.yaml")
	got := manifest{}
	for path, value := range scaler {
		if name, ok := strings.CutPrefix(path, "spec.triggers.0."); ok {
			got[name] = value
		}
	}
	want := manifest{
		"type":                   "metrics-api",
		"metricType":             "AverageValue",
		"metadata.url":           got["metadata.url"],
		"metadata.valueLocation": "consumers.payments.workers",
		"metadata.targetValue":   "1",
	}
	if !maps.Equal(got, want) {
		t.Errorf("trigger is %v, want %v", got, want)
	}
	if scaler["apiVersion"] != "keda.sh/v1alpha1" || scaler["kind"] != "ScaledObject" || scaler["spec.minReplicaCount"] != "1" {
		t.Errorf("want a keda.sh/v1alpha1 ScaledObject that keeps one replica, got %v", scaler)
	}
}
