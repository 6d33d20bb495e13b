// Package prometheus holds alert rules for a worker's /metrics, in alerts.yaml.
package prometheus
