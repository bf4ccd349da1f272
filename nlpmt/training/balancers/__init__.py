"""Weighs the loss terms of an update against each other. Importing this registers the built-in balancers."""

from nlpmt.training.balancers import on_gradients, on_losses
from nlpmt.training.balancers.base import Balancer, BalancerChoice, BalancerStep, choose_balancer, register_balancer

__all__ = ["Balancer", "BalancerChoice", "BalancerStep", "choose_balancer", "register_balancer"]
